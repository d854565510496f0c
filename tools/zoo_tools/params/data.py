"""The data processor as a data source, and the loss as a head."""

from typing import Any

from zoo.api import Count, ModelConfig, Positive, Share, ZooError
from zoo_plugins.params.section import REQUIRED, Section
from zoo_tools.params.layout import Layout

_HDF5 = ("GptHDF5DataProcessor", "GptHDF5MapDataProcessor")
_SYNTHETIC = "Gpt2SyntheticDataProcessor"
_PROBLEMS = {
    "single_label_classification": "classify",
    "multi_label_classification": "multilabel",
    "regression": "regress",
}


def data(layout: Layout, model: ModelConfig, *, synthetic: bool) -> dict[str, Any]:
    train, held_out = layout.train_input, layout.eval_input
    processor = train.take("data_processor", str)
    stated = train.take("max_sequence_length", Count, model.context_length if processor == _SYNTHETIC else None)
    if stated and stated > model.context_length:
        raise ZooError(f"{train.name('max_sequence_length')} exceeds max_position_embeddings. Lower it.")
    head = _lm(layout.model, stated) if model.causal else _encoder_head(layout.model, train, stated)

    source: dict[str, Any] = {"name": "files", "max_length": stated or model.context_length}
    for split, section in (("train", train), ("eval", held_out)):
        section.require(use_vsl=False)
        if processor == _SYNTHETIC and section.take("vocab_size", Count, model.vocab_size) != model.vocab_size:
            raise ZooError(f"{section.name('vocab_size')} differs from the model's {model.vocab_size}. Remove it.")
        if synthetic or processor == _SYNTHETIC:
            source["name"] = "synthetic"
        elif processor in _HDF5 and section.take("data_processor", str) in _HDF5:
            section.require(mixture=None)
            source |= {"name": "hdf5", split: section.take("data_dir", str | list[str], REQUIRED)}
            if section is train:
                continue  # Its other keys are known, or else refused.
        elif section.values or section is train:
            wanted = {"hdf5": "HDF5 files", "files": "text" if model.causal or "mask_rate" in head else "a table"}
            section.note("data_processor", f"zoo cannot read its files. Set data.{split} to {wanted[source['name']]}.")
        section.skip(*section.values)
    if source["name"] != "synthetic" and not any(key in layout.start for key in ("checkpoint_path", "ckpt_path")):
        train.findings.notes.append(
            "The file names no tokenizer that zoo reads. Set tokenizer to a hub id or a folder."
        )
    return {"head": head, "data": source}


def _lm(section: Section, length: int | None) -> dict[str, Any]:
    """zoo's loss is the mean over the targets. A weighted sum over each row is that if the weight is 1 / length."""
    weight = section.take("loss_weight", Positive, 1)
    if section.choose("loss_scaling", {"num_tokens": False, "batch_size": True}, "num_tokens"):
        targets = length or max(2, round(1 / weight))
        if abs(targets * weight - 1) > 1e-3:
            section.refuse("loss_weight", "zoo takes the mean over the tokens, so set loss_scaling to num_tokens", 1)
        else:
            section.note("loss_scaling", f"zoo's mean over the tokens is the same if every row has {targets} targets.")
    return {"name": "lm"}


def _encoder_head(section: Section, train: Section, length: int | None) -> dict[str, Any]:
    section.require(label_smoothing=0)
    if "num_labels" in section:
        usual = "regression" if section.take("num_labels", Count) == 1 else "single_label_classification"
        return {"name": section.choose("problem_type", _PROBLEMS, usual)}
    rate, most = train.take("masked_lm_prob", Share, 0.15), train.take("max_predictions_per_seq", Count)
    weight = section.take("mlm_loss_weight", Positive, 1)
    if length and not train.take("dynamic_mlm_scale", bool):
        # The weight stands in for one over the number of masks in a row.
        ratio = weight * min(most or length, max(1, round(length * rate)))
        if 0.8 < ratio < 1.25:
            section.note(
                "mlm_loss_weight", f"zoo takes the mean over the masks. On full rows this is {ratio:.2f} of it."
            )
        else:
            section.refuse("mlm_loss_weight", "zoo takes the mean over the masks, so set dynamic_mlm_scale", 1)
    return {
        "name": "mlm" if section.take("disable_nsp", bool) else "pretraining",
        "mask_rate": rate,
        "mask_tokens": most,
        "whole_word": train.take("mask_whole_word", bool, False),
    }
