# Every method on a model that two CPU cores can train.
# DATA/multi30k holds the raw task 1 files of Multi30k:
#   fairseq-cwr experiment configs/multi30k_de_en.yaml --root DATA
title: Multi30k De-En, 10,000 pairs

corpora:
  de-en:
    source: de
    target: en
    train: multi30k/train
    valid: multi30k/val
    test: multi30k/test_2016_flickr
    first: 10000
    prepare: --vocab-size 4000 --lowercase

flags: >
  --arch transformer --share-all-embeddings --encoder-normalize-before --decoder-normalize-before
  --encoder-layers 2 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-attention-heads 4
  --decoder-layers 2 --decoder-embed-dim 128 --decoder-ffn-embed-dim 256 --decoder-attention-heads 4
  --optimizer adam --adam-betas "(0.9, 0.98)" --lr 0.005
  --lr-scheduler inverse_sqrt --warmup-updates 300 --max-tokens 2048 --max-epoch 30
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --dropout 0.2
  --num-workers 0 --fast-cpu

decode: --beam 5
seeds: [1, 2, 3]
rates: [0.1]
baseline: plain

systems:
  plain:
    search: {--dropout: [0.2, 0.3, 0.4]}
  wr:
  cwr-l:
  R-Drop:
    search:
      - {--consistency-weight: 1}
      - {--consistency-weight: 2.5}
      - {--consistency-weight: 2.5, --dropout: 0.1}
  noise with consistency:
    search:
      - {--perturb-method: sr, --perturb-alpha: 0.3, --consistency-weight: 1}
      - {--perturb-method: cwr-l, --perturb-rate: 0.1, --perturb-target-rate: 0.05,
         --consistency-weight: 1}
      - {--perturb-method: cwr-l, --perturb-rate: 0.15, --perturb-target-rate: 0.1,
         --consistency-weight: 2, --dropout: 0.1}
      - {--perturb-method: sr, --perturb-alpha: 0.3, --consistency-weight: 2.5, --dropout: 0.1}
      - {--perturb-method: sr, --perturb-alpha: 0.3, --consistency-weight: 1, --dropout: 0.1,
         --embed-noise: rpn, --embed-noise-rate: 0.2}

  # One seed each.
  wr-l: {seeds: [1]}
  cwr: {seeds: [1]}
  lm: {seeds: [1]}
  utr: {seeds: [1]}
  wd: {seeds: [1]}
  sr: {seeds: [1], rates: [0.3]}
  RPN: {seeds: [1], rates: [0.3]}
  SapN: {seeds: [1], rates: [0.3]}
  FreeLB: {seeds: [1], flags: --freelb-steps 3}
  plain, 60 epochs: {seeds: [1], flags: --max-epoch 60}
