#!/bin/sh
# IWSLT14 German-English: fetch, prepare, train, decode and compare. --help lists the options.
#
#   iwslt14_de_en.sh --directions de-en en-de --methods none wr cwr-l --seeds 1 2 3
#   iwslt14_de_en.sh --bpe -- --fp16
exec fairseq-cwr recipe iwslt14-de-en "$@"
