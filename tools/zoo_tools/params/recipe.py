"""A whole params file as a recipe."""

from dataclasses import asdict
from typing import Any

from zoo.api import ModelConfig
from zoo.registry import Registry
from zoo_plugins.params.model import model_config
from zoo_plugins.params.section import Findings, Section
from zoo_tools.params.controls import adapters, precision, training
from zoo_tools.params.data import data
from zoo_tools.params.layout import layout_of
from zoo_tools.params.optimization import optimization

# Keys and callbacks that say where and how fast a run goes, or what it logs. Any other that is left over is refused.
_HARMLESS = """
backend target_device cluster_config num_csx micro_batch_size use_cs_grad_accum use_appliance_data enable_distributed
execution_strategy num_wgt_servers num_act_servers num_workers_per_csx compile_dir compile_only validate_only
mgmt_address mgmt_namespace credentials_path mount_dirs python_paths job_labels job_priority job_time_sec
transfer_processes dist_addr dist_backend init_method main_process_id sync_batchnorm multireplica mode
GlobalFlags ScopedTrainFlags ScopedValidateFlags num_workers prefetch_factor persistent_workers shuffle_seed
shuffle_buffer drop_last pad_last vocab_size logging loggers log_steps wandb save_losses show_debug_metrics
check_loss_values log_input_summaries compute_eval_metrics CheckLoss RateProfiler ModelEvalMetrics CountParams
LogInputSummaries LogOptimizerParamGroup save_initial_checkpoint autoload_last_checkpoint checkpoint_name
disable_strict_checkpoint_loading validate validate_all
"""
_SIZES = ("vocab_size", "hidden_size", "num_layers", "num_heads", "max_positions")


def recipe_from(values: object, registry: Registry, *, synthetic: bool = False) -> tuple[dict[str, Any], Findings]:
    """`synthetic` puts generated data in the place of the file's."""
    root = Section(values, "")
    layout = layout_of(root)
    processor = str(layout.train_input.values.get("data_processor"))
    model = model_config(layout.model, bert=processor.startswith("Bert") or None)
    controls = {**precision(layout, model), **adapters(layout), **optimization(layout, model), **training(layout)}
    recipe = {"model": _model(model, registry), **data(layout, model, synthetic=synthetic), **controls}
    for section in root.findings.sections:
        section.skip(*_HARMLESS.split())
    root.findings.raise_refusals("zoo has no such setting")
    return recipe, root.findings


def _model(model: ModelConfig, registry: Registry) -> dict[str, Any]:
    """As changes to the family's catalogue entry without weights."""
    name = f"{model.model_type}-tiny"
    entry = asdict(registry.get(ModelConfig, name, "model"))
    settings = {key: value for key, value in asdict(model).items() if key in _SIZES or value != entry[key]}
    for key, value in settings.items():
        if isinstance(value, dict):
            settings[key] = {inner: item for inner, item in value.items() if item is not None}
    return settings | {"name": name}
