from typing import Any

import torch
import transformers as hf

from ..cases import MNLI
from ..trial import Trial
from . import examples, inference, training

_CLASSES = {
    **dict.fromkeys(["classify", "multilabel", "regress"], "AutoModelForSequenceClassification"),
    **dict.fromkeys(["lm", "sft"], "AutoModelForCausalLM"),
    "tag": "AutoModelForTokenClassification",
    "qa": "AutoModelForQuestionAnswering",
    "mlm": "AutoModelForMaskedLM",
    "nsp": "AutoModelForNextSentencePrediction",
    "pretraining": "AutoModelForPreTraining",
    "embed": "AutoModel",
}


def _model(trial: Trial, tokenizer: Any) -> Any:
    """Training keeps fp32 weights under autocast. Inference is fastest with the weights themselves in bf16."""
    case = trial.case
    trains = case.command == "train"
    dtype = torch.float32 if trains or trial.precision == "fp32" or "onnxruntime" in trial.variant else torch.bfloat16
    head = {"num_labels": len(examples.labels(trial))} if trains and case.head in examples.LABELLED else {}
    model = getattr(hf, _CLASSES[case.head]).from_pretrained(trial.model, dtype=dtype, **head)
    if (case.head, case.source) == ("classify", MNLI):
        tokenizer.add_special_tokens({"pad_token": "<|pad|>", "sep_token": "<|sep|>", "cls_token": "<|cls|>"})
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.config.pad_token_id = tokenizer.pad_token_id
    if rank := case.lora_rank:
        from peft import LoraConfig, get_peft_model

        adapter = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=rank, target_modules="all-linear")
        model = get_peft_model(model, adapter)
    return model.to(trial.device)


def main(trial: Trial) -> None:
    command = trial.case.command
    if command == "convert":
        _model(trial, None).save_pretrained(trial.out)
        return
    tokenizer = hf.AutoTokenizer.from_pretrained(trial.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if command == "tokenise":
        inference.tokenise(trial, tokenizer)
    else:
        job = {"train": training.train, "generate": inference.generate}.get(command, inference.score)
        job(trial, _model(trial, tokenizer), tokenizer)


given = Trial.from_argument()
main(given)
given.report()
