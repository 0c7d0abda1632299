"""Paths of the public machine translation outputs."""

from tests.support.real_data import DATA_DIRECTORY

OUTPUTS = DATA_DIRECTORY / "mt-outputs"
TED = OUTPUTS / "iwslt15-en-vi-dynet"
TED_SYSTEMS = ["small-run1", "small-run2", "small-run3", "medium", "ensemble", "t2t-base"]
WMT_SYSTEMS = ["JDExploreAcademy", "Lan-Bridge", "Online-A", "Online-B", "Online-W"]
#: Files in one form: directory, glob of the references, glob of the outputs, target language.
TEST_SETS = [
    ("iwslt15-en-vi-dynet", "ref.vi", "[!r]*.vi", "vi"),
    ("compare-mt-sk-en", "ted.ref.eng", "ted.sys?.eng", "en"),
    ("compare-mt-sk-en", "ted.ref.detok.eng", "ted.sys?.detok.eng", "en"),
    ("wmt22-de-en", "ref.*", "hyp.*", "en"),
    ("wmt22-en-zh", "ref.*", "hyp.*", "zh"),
]
