"""The text classifiers. Importing this package registers them with fairseq."""

from fairseq_cwr.models.bilstm import BiLstmClassifier
from fairseq_cwr.models.classifier import Classifier
from fairseq_cwr.models.hf_encoder import PretrainedClassifier
from fairseq_cwr.models.textcnn import TextCnnClassifier

__all__ = ["BiLstmClassifier", "Classifier", "PretrainedClassifier", "TextCnnClassifier"]
