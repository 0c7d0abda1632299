task: classification
corpora: {toy: {data: labelled}}
flags: --arch bilstm --encoder-embed-dim 8 --encoder-hidden-size 8 --cpu --optimizer adam --lr 0.02
  --batch-size 16 --max-epoch 3 --num-workers 0
systems: [none, cwr-l]
