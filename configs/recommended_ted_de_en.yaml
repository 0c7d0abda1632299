# The recommended recipe against a tuned baseline and tuned R-Drop. On a GPU it takes minutes:
#   fairseq-cwr experiment configs/recommended_ted_de_en.yaml --root DATA
title: IWSLT14 De-En, 46,498 pairs

corpora:
  de-en:
    source: de
    target: en
    train: iwslt14-de-en/train.subset
    valid: iwslt14-de-en/valid
    test: iwslt14-de-en/test
    prepare: --vocab-size 8000 --lowercase --allow-misaligned
    tokenize: none

flags: >
  --arch transformer --share-all-embeddings --encoder-normalize-before --decoder-normalize-before
  --encoder-layers 3 --encoder-embed-dim 256 --encoder-ffn-embed-dim 1024 --encoder-attention-heads 4
  --decoder-layers 3 --decoder-embed-dim 256 --decoder-ffn-embed-dim 1024 --decoder-attention-heads 4
  --optimizer adam --adam-betas "(0.9, 0.98)" --lr 0.002 --lr-scheduler polynomial_decay
  --warmup-updates 500 --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --dropout 0.3
  --max-tokens 2048 --packed --store-ema --validate-interval 10000 --save-interval 10000
  --num-workers 0 --max-update 10000 --total-num-update 10000

decode: --beam 5
seeds: [1]

systems:
  baseline:
  R-Drop: --consistency-weight 2.5 --dropout 0.2
  recommended: >
    --max-update 16000 --total-num-update 16000 --bidirectional-updates 12000 --consistency-weight 1
    --dropout 0.2
