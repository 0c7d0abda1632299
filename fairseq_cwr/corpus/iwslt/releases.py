"""Define the source, files and split sizes of each IWSLT corpus."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_cwr.corpus.iwslt import cleaning
from fairseq_cwr.corpus.parallel import ParallelSplits


@dataclass(frozen=True)
class Release:
    """A published corpus."""

    title: str
    #: In the order of the pairs that `read_splits` returns.
    languages: tuple[str, str]
    read_splits: Callable[[Path], ParallelSplits]
    #: The files that `read_splits` needs, at any depth of a directory or an archive.
    files: tuple[str, ...]
    train_pair_count: int
    test_pair_count: int
    #: What to download manually, as a noun phrase for error messages.
    download_hint: str
    lowercase: bool = False
    #: The vocabulary size for `recipe --small`.
    small_vocab_size: int = 2000
    #: The archives that contain `files`. A later one may contain an earlier one.
    archives: tuple[str, ...] = ()
    url: str | None = None
    #: The files under `url`, with their SHA-256 where one is known.
    downloads: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each of `files` that has a published one."""
        return {name: digest for name in self.files if (digest := self.downloads.get(name))}

    @property
    def directions(self) -> list[str]:
        """Both translation directions, such as de-en and en-de."""
        return ["-".join(self.languages), "-".join(reversed(self.languages))]


def _list_file_names(prefixes: Iterable[str], language: str) -> tuple[str, ...]:
    """Return the file of each prefix in `language` and English. WIT3's test sets are XML."""
    return tuple(
        f"{prefix}.{side}" + ".xml" * prefix.startswith("IWSLT")
        for prefix in prefixes
        for side in (language, "en")
    )


RELEASES = {
    "iwslt14-de-en": Release(
        title="IWSLT14 De-En",
        languages=("de", "en"),
        read_splits=cleaning.read_de_en_splits,
        files=_list_file_names([cleaning.DE_EN_TRAIN_PREFIX, *cleaning.DE_EN_TEST_PREFIXES], "de"),
        train_pair_count=160_239,
        test_pair_count=6750,
        download_hint="de-en.tgz of WIT3's release 2014-01",
        lowercase=True,
        archives=("de-en.tgz", "2014-01.tgz"),
        url="https://dl.fbaipublicfiles.com/fairseq/data/iwslt14",
        downloads={"de-en.tgz": None},
    ),
    "iwslt15-vi-en": Release(
        title="IWSLT15 Vi-En",
        languages=("vi", "en"),
        read_splits=cleaning.read_vi_en_splits,
        files=_list_file_names(cleaning.VI_EN_PREFIXES.values(), "vi"),
        train_pair_count=133_317,
        test_pair_count=1268,
        download_hint="a directory with Stanford's train, tst2012 and tst2013 as .vi and .en, or "
        "with the three .tgz files of https://github.com/stefan-it/nmt-en-vi",
        archives=("train-en-vi.tgz", "dev-2012-en-vi.tgz", "test-2013-en-vi.tgz"),
        url="https://nlp.stanford.edu/projects/nmt/data/iwslt15.en-vi",
        downloads={
            "train.en": "c26dfeed74b6bf3752f5ca552f2412456f0de153f7c804df8717931fb3a5c78a",
            "train.vi": "707206edf2dc0280273952c7b70544ea8a1363aa69aaeb9d70514b888dc3067d",
            "tst2012.en": "b8fbcd0d4199d41276421d1f7228298df67dd9e2c5c134c2ee8cdf3ec27801e2",
            "tst2012.vi": "01004078b3f36b0c46e81b65fc6851230b3c823405c76d1d82ef3b786b512ff0",
            "tst2013.en": "3860ce60bc5b85d96cc2d3d580cf1bc9d62440e939c1b964676d3607c4e8f1df",
            "tst2013.vi": "29af16842808da2812b8fd4d47fc05d082ba870e60ab7755090ad04b380994cd",
        },
    ),
    "iwslt15-zh-en": Release(
        title="IWSLT15 Zh-En",
        languages=("zh", "en"),
        read_splits=cleaning.read_zh_en_splits,
        files=_list_file_names(cleaning.ZH_EN_PREFIXES.values(), "zh"),
        train_pair_count=209_000,
        test_pair_count=1261,
        download_hint="2015-01.tgz from https://wit3.fbk.eu/2015-01",
        small_vocab_size=3500,
        archives=("zh-en.tgz", "2015-01.tgz"),
    ),
}
