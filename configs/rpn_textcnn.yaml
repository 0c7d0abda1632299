# The protocol of the RPN paper's Table 7. It needs a GPU. DATA holds tweeteval/ and sst2/:
#   fairseq-cwr experiment configs/rpn_textcnn.yaml --root DATA
title: RPN and FreeLB with TextCNN
task: classification

corpora:
  emoji: {prepare: --dataset tweeteval/emoji}
  # SST-2's test labels are not public: test on its dev set, and validate on a tenth of train.
  sst2: {prepare: --train sst2/train.tsv --test sst2/dev.tsv}

# The paper states no vocabulary or layer sizes. Here the embeddings are initialised randomly.
flags: >
  --arch textcnn --kernel-sizes 10,20,30 --optimizer adam --lr 1e-4 --batch-size 512 --max-epoch 10
  --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric

seeds: [1, 2, 3, 4, 5]

systems:
  none:
  RPN: --embed-noise-steps 3
  FreeLB: --freelb-steps 3
