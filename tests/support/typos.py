"""An oracle for typos that shares no code with the product."""


def classify_edit(before, after):
    """Return "none", "replace", "swap", "drop", or "other" if no single edit explains `after`."""
    indices = range(len(before))
    if before == after:
        return "none"
    if any(before[:i] + before[i + 1 :] == after for i in indices):
        return "drop"
    if any(before[:i] + before[i : i + 2][::-1] + before[i + 2 :] == after for i in indices):
        return "swap"
    is_replaced = len(before) == len(after) and sum(map(str.__ne__, before, after)) == 1
    return "replace" if is_replaced else "other"
