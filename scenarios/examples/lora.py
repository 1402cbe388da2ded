"""distilgpt2 with LoRA. Only the adapter trains, so only the adapter goes on the wire."""

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM


def make():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return get_peft_model(model, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))
