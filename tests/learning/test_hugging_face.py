"""Hugging Face models as they are. These are tiny and untrained, so that nothing is downloaded."""

from pathlib import Path

import pandas as pd
import pytest

import firma_net

peft, tokenizers, transformers = map(pytest.importorskip, ("peft", "tokenizers", "transformers"))
NOTES = Path(__file__).parents[2] / "scenarios/data/repair_notes.csv"
WIDTH, RANK = 32, 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.WordLevelTrainer(special_tokens=["?"])
    tokenizer.train_from_iterator(pd.read_csv(NOTES).note, trainer)
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(str(folder / "tokenizer.json"))
    return {"source": NOTES, "text": "note", "tokenizer": str(folder)}


def gpt_with_lora():
    config = transformers.GPT2Config(vocab_size=100, n_embd=WIDTH, n_layer=1, n_head=2, initializer_range=0.2)
    lora = peft.LoraConfig(r=RANK, target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)


def bert(classes):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=100, num_labels=classes, **sizes)
    )


def test_lora_learns_and_only_the_adapter_is_sent(data):
    scenario = {
        "task": "next-token",
        "data": data | {"client_column": "depot"},
        "model": {"factory": gpt_with_lora},
        "training": {"batch_size": 8, "optimizer": "adamw", "learning_rate": 0.02},
        "rounds": 3,
        "protocols": ["fedavg"],
    }
    (run,), (estimated,) = firma_net.simulate(scenario, workers=0).runs, firma_net.estimate(scenario).runs
    assert run.history[-1].metrics["perplexity"] < 0.8 * run.history[0].metrics["perplexity"]
    assert run.message_bytes / run.messages == pytest.approx(4 * RANK * 4 * WIDTH, rel=0.1)
    assert (estimated.simulated_seconds, estimated.wire_bytes) == (run.simulated_seconds, run.wire_bytes)


def test_a_text_classifier_heeds_the_attention_mask(data, tmp_path):
    scenario = {
        "data": data | {"label": "depot"},
        "model": {"factory": bert},
        "training": {"batch_size": 8, "learning_rate": 0.003},
        "clients": 2,
        "rounds": 4,
        "protocols": ["fedrep"],
    }
    (run,) = firma_net.simulate(scenario, out=tmp_path, workers=0, save_models=True).runs
    assert run.accuracy > 0.9 and run.private_head == ("classifier",)
    notes = pd.DataFrame({"note": ["The bilge pump at berth 2 jammed", "overnight " * 30]})
    alone, padded = (firma_net.predict(tmp_path, rows, client=0, factory=bert) for rows in (notes[:1], notes))
    pd.testing.assert_frame_equal(alone, padded[:1], atol=1e-5)
