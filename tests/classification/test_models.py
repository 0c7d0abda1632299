"""The classifiers and their loss, against plain torch, transformers and fairseq."""

import pytest
import torch
from torch.nn.functional import conv1d, pad

from fairseq_cwr import InputError

pytest.importorskip("fairseq")

from fairseq_cwr.models.bilstm import BiLstmClassifier, BiLstmConfig
from fairseq_cwr.models.classifier import DataSpec
from fairseq_cwr.models.hf_encoder import PretrainedClassifier
from fairseq_cwr.models.textcnn import TextCnnClassifier, TextCnnConfig

DATA_SPEC = DataSpec(vocabulary_size=295, pad_id=1, class_count=3)
TEXTS = [torch.tensor(ids) for ids in ([2], [270, 280, 2], [*range(260, 295), 2])]
BATCH = torch.nn.utils.rnn.pad_sequence(TEXTS, batch_first=True, padding_value=1)


def test_bilstm_matches_torch_bidirectional_lstm_on_unpadded_texts():
    model = BiLstmClassifier(BiLstmConfig(), DATA_SPEC).eval()
    reference_lstm = torch.nn.LSTM(128, 128, bidirectional=True)
    reverse_weights = {
        f"{name}_reverse": value for name, value in model.leftward.state_dict().items()
    }
    reference_lstm.load_state_dict({**model.rightward.state_dict(), **reverse_weights})
    expected = [model.output(reference_lstm(model.embed_tokens(text))[0].amax(0)) for text in TEXTS]
    torch.testing.assert_close(model(BATCH)[0], torch.stack(expected))


def test_textcnn_ignores_padding_and_accepts_texts_shorter_than_kernels():
    model = TextCnnClassifier(TextCnnConfig(kernel_sizes="3,10,30"), DATA_SPEC).eval()

    def compute_unpadded_logits(text):
        pooled = []
        for size, layer in zip((3, 10, 30), model.convolutions, strict=True):
            channels = pad(model.embed_tokens(text).T, (size // 2, (size - 1) // 2))
            pooled.append(conv1d(channels, layer.weight, layer.bias).relu().amax(1))
        return model.output(torch.cat(pooled))

    torch.testing.assert_close(
        model(BATCH)[0], torch.stack([compute_unpadded_logits(text) for text in TEXTS])
    )


def test_label_smoothing_matches_fairseq(labelled_directory):
    from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

    from fairseq_cwr.embedding import ConsistencyLoss
    from fairseq_cwr.tasks import ClassificationPerturbConfig, ClassificationPerturbTask
    from fairseq_cwr.tasks.classification.criterion import ClassificationCriterion

    task = ClassificationPerturbTask(ClassificationPerturbConfig(data=str(labelled_directory)))
    criterion, logits = ClassificationCriterion(task, 0.1), torch.randn(4, 3)
    sample = {"net_input": {}, "target": torch.tensor([0, 1, 2, 1]), "ntokens": 4}
    expected, _ = label_smoothed_nll_loss(logits.log_softmax(-1), sample["target"], 0.1)
    torch.testing.assert_close(criterion(lambda: (logits, None), sample)[0], expected)
    consistency_output = criterion.compute_consistency_loss(
        ConsistencyLoss(1), sample, logits, logits
    )
    torch.testing.assert_close(consistency_output[0], expected)


@pytest.mark.parametrize("family", ["albert", "distilbert", "electra", "xlnet"])
def test_encoder_logits_are_independent_of_padding(family):
    pytest.importorskip("transformers")
    from transformers import AutoConfig, AutoModelForSequenceClassification

    padding_side = "right"
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "xlnet":
        padding_side, sizes = "left", {"d_model": 16, "n_layer": 1, "n_head": 2}
    config = AutoConfig.for_model(family, vocab_size=40, initializer_range=0.5, **sizes)
    network = AutoModelForSequenceClassification.from_config(config)
    model = PretrainedClassifier(network, pad_id=0, padding_side=padding_side).eval()
    batch = torch.tensor([[2, 5, 3, 0, 0], [2, 6, 7, 8, 3]])
    expected = network(batch[:1, :3]).logits
    torch.testing.assert_close(model(batch)[0][:1], expected, atol=1e-4, rtol=1e-4)
    if family == "xlnet":
        with pytest.raises(InputError, match="XLNet"):
            model.get_word_embedding()
