#!/bin/sh
# Table 3 of Hiraoka et al. (2022): six directions, nine methods, three seeds, the paper's rates.
# Further options, such as --dry-run or --status, go to `fairseq-cwr experiment`.
set -eu

chinese=${1:?give the path of 2015-01.tgz, from https://wit3.fbk.eu/2015-01}
shift

fairseq-cwr recipe iwslt15-zh-en --text-only --from "$chinese"
fairseq-cwr recipe iwslt14-de-en --text-only
fairseq-cwr recipe iwslt15-vi-en --text-only
exec fairseq-cwr experiment "$(dirname "$0")/../configs/hiraoka_table3.yaml" --root runs "$@"
