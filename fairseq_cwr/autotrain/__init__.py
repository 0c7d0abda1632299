"""`fairseq-cwr train`: a layer over prepare, fairseq-train and export that chooses their flags."""
