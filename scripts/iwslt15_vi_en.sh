#!/bin/sh
# IWSLT15 Vietnamese-English: fetch, prepare, train, decode and compare. --help lists the options.
#
#   iwslt15_vi_en.sh --directions vi-en en-vi --methods none wr cwr-l --seeds 1 2 3
#   iwslt15_vi_en.sh --small
exec fairseq-cwr recipe iwslt15-vi-en "$@"
