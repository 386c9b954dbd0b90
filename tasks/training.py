"""The steps that make a model stronger."""

from torch import nn

from proofmark.components.data.dataset import Dataset
from proofmark.components.models.load import Source, open_model
from proofmark.components.subject import Subject
from proofmark.components.training.export import export_onnx
from proofmark.components.training.history import Epoch
from proofmark.components.training.loop import train
from proofmark.components.training.trainer import Trainer
from proofmark.conf.intake import for_own_model, start_of, subject_of
from proofmark.tasks.run import Run
from proofmark.tasks.step import step

MODEL_FILE = "model.onnx"


@step("format check")
def check_start(run: Run, source: Source | None, data: Dataset) -> tuple[Subject, nn.Module]:
    """The training data with the network to start from: the spec's model, or a fresh one."""
    if source is None:
        subject, _, network = start_of(run.spec, data)
        return subject, network
    subject, _ = subject_of(run.spec, source, data)
    return subject, subject.model.module()


@step("adversarial training", "training: {trainer.method}")
def train_network(run: Run, trainer: Trainer, network: nn.Module, subject: Subject) -> nn.Module:
    def log(epoch: Epoch) -> None:
        values = epoch.model_dump(exclude={"epoch"})
        run.tracker.log_metrics({f"train/{name}": value for name, value in values.items()}, epoch.epoch)

    network, run.result.training = train(
        trainer,
        network,
        subject.data,
        subject.problem,
        seed=run.spec.seed,
        device=subject.device,
        on_epoch=log,
    )
    run.result.warnings += run.result.training.warnings
    return network


@step("export")
def export_model(run: Run, network: nn.Module, test_data: Dataset) -> Subject:
    """Save the network as ONNX, and open that file: the evaluation is of what the user will ship."""
    path = run.result.folder / MODEL_FILE
    export_onnx(network, test_data, path)
    run.result.model_file = MODEL_FILE
    spec = for_own_model(run.spec, test_data)
    source = open_model(spec.model.model_copy(update={"path": path}), trust_code=False)
    subject, run.result.findings = subject_of(spec, source, test_data)
    return subject
