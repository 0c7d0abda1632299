# Table 3 of Hiraoka et al. (2022), with its search over nine rates: 546 runs.
# Run each IWSLT recipe with --text-only first, and then:
#   fairseq-cwr experiment configs/hiraoka_table3_search.yaml --root runs
title: IWSLT, with rates chosen on validation data

corpora:
  de-en: &de
    source: de
    target: en
    train: iwslt14-de-en/text/train
    valid: iwslt14-de-en/text/valid
    test: iwslt14-de-en/text/test
    prepare: --vocab-size 36000 --lowercase --shrink-vocab --allow-misaligned
  en-de: {<<: *de, source: en, target: de}
  vi-en: &vi
    source: vi
    target: en
    train: iwslt15-vi-en/text/train
    valid: iwslt15-vi-en/text/valid
    test: iwslt15-vi-en/text/test
    prepare: --vocab-size 36000 --shrink-vocab --allow-misaligned
  en-vi: {<<: *vi, source: en, target: vi}
  zh-en: &zh
    source: zh
    target: en
    train: iwslt15-zh-en/text/train
    valid: iwslt15-zh-en/text/valid
    test: iwslt15-zh-en/text/test
    prepare: --vocab-size 36000 --shrink-vocab --allow-misaligned
  en-zh: {<<: *zh, source: en, target: zh}

flags: >
  --arch transformer_iwslt_de_en --share-decoder-input-output-embed
  --optimizer adam --adam-betas "(0.9, 0.98)" --lr 5e-4 --lr-scheduler inverse_sqrt
  --warmup-updates 4000 --dropout 0.3 --weight-decay 0.0001 --max-tokens 4096
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --max-epoch 50

seeds: [1, 2, 3]
baseline: WR
rates: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]

systems: [Vanilla, SR, WD, UTR, LM, WR, WR-L, CWR, CWR-L]
