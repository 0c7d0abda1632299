"""The input of the demo, which is a short run of `fairseq-cwr train`."""
