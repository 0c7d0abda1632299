#!/bin/sh
# IWSLT15 Chinese-English: unpack, prepare, train, decode and compare. --help lists the options.
#
#   iwslt15_zh_en.sh --from 2015-01.tgz    # download it from https://wit3.fbk.eu/2015-01
#   iwslt15_zh_en.sh --from 2015-01.tgz --directions en-zh --methods all -- --fp16
exec fairseq-cwr recipe iwslt15-zh-en "$@"
