# The recommended recipe against a tuned baseline and tuned R-Drop. On a GPU it takes minutes:
#   fairseq-cwr experiment configs/recommended_ted_en_vi.yaml --root DATA
title: TED En-Vi, 10,000 pairs

corpora:
  en-vi:
    source: en
    target: vi
    train: iwslt15-en-vi/train.10k
    valid: iwslt15-en-vi/tst2012
    test: iwslt15-en-vi/tst2013
    prepare: --vocab-size 4000 --lowercase
    tokenize: none

flags: >
  --arch transformer --share-all-embeddings --encoder-normalize-before --decoder-normalize-before
  --encoder-layers 3 --encoder-embed-dim 256 --encoder-ffn-embed-dim 1024 --encoder-attention-heads 4
  --decoder-layers 3 --decoder-embed-dim 256 --decoder-ffn-embed-dim 1024 --decoder-attention-heads 4
  --optimizer adam --adam-betas "(0.9, 0.98)" --lr 0.002 --lr-scheduler polynomial_decay
  --warmup-updates 500 --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --dropout 0.3
  --max-tokens 2048 --packed --store-ema --validate-interval 10000 --save-interval 10000
  --num-workers 0 --max-update 4000 --total-num-update 4000

decode: --beam 5
seeds: [1, 2, 3]

systems:
  baseline:
    search: {--dropout: [0.2, 0.3, 0.4]}
  R-Drop:
    flags: --max-update 6000 --total-num-update 6000 --consistency-weight 2.5
    search: {--dropout: [0.2, 0.3]}
  recommended: >
    --max-update 10000 --total-num-update 10000 --bidirectional-updates 7500 --consistency-weight 1

  # The search and the ablation, on the validation set only.
  variants:
    seeds: [1]
    test: false
    flags: --max-update 10000 --total-num-update 10000 --bidirectional-updates 7500
    search:
      - {--consistency-weight: [0, 2.5]}
      - {--consistency-weight: 1.5, --perturb-method: sr, --perturb-alpha: 0.3, --dropout: [0.2, 0.3]}
      - {--consistency-weight: 3, --consistency-form: one-way, --perturb-method: wd,
         --perturb-rate: 0.05, --perturb-target-rate: 0.05}
      - {--consistency-weight: 2.5, --dropout: 0.2}
      - {--consistency-weight: 1.5, --perturb-method: cwr-l, --perturb-rate: 0.05, --dropout: 0.2}
  cwr-l: {seeds: [1], test: false, rates: [0.05, 0.1, 0.2]}
  wr: {seeds: [1], test: false, rates: [0.1]}
  SapN: {seeds: [1], test: false, rates: [0.05]}
