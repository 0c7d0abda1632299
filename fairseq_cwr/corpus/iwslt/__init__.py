"""Download, unpack, clean and split the IWSLT corpora of TED talks."""
