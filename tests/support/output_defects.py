"""Defects that keep an output's line count. Each takes the lines and a seeded `random.Random`."""


def drop_line(lines, rng):
    index = rng.randrange(len(lines) - 50)
    return [*lines[:index], *lines[index + 1 :], ""]


def insert_line(lines, rng):
    index = rng.randrange(len(lines) - 50)
    return [*lines[:index], lines[index], *lines[index:-1]]


def shift_20_lines(lines, rng):
    index = rng.randrange(len(lines) - 21)
    return [*lines[:index], *lines[index + 1 : index + 21], lines[index], *lines[index + 21 :]]


def move_batch_to_end(lines, rng):
    index = rng.randrange(len(lines) // 2)
    return [*lines[:index], *lines[index + 32 :], *lines[index : index + 32]]


def sort_ids_as_text(lines, rng):
    return [lines[index] for index in sorted(range(len(lines)), key=str)]


def sort_by_length(lines, rng):
    return sorted(lines, key=len)


def blank_last_5_lines(lines, rng):
    return [*lines[:-5], *[""] * 5]


def blank_5_percent(lines, rng):
    return ["" if rng.random() < 0.05 else line for line in lines]


def fill_last_tenth(lines, rng):
    count = len(lines) // 10
    return [*lines[:-count], *[lines[0]] * count]


def truncate_longest_fifth(lines, rng):
    limit = sorted(map(len, lines))[len(lines) * 4 // 5]
    return [line[:limit] for line in lines]


DEFECTS = [
    drop_line,
    insert_line,
    shift_20_lines,
    move_batch_to_end,
    sort_ids_as_text,
    sort_by_length,
    blank_last_5_lines,
    blank_5_percent,
    fill_last_tenth,
    truncate_longest_fifth,
]
