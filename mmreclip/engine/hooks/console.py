"""What a run shows on the console when the log goes to its file only."""

from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import is_main_process

from mmreclip.engine.hooks.base import AdaptationHook
from mmreclip.errors import format_truncated_list
from mmreclip.utils.progress import ProgressBar

if TYPE_CHECKING:
    from mmreclip.engine.runner import AdaptationRunner

ROLE_TITLES = dict(
    source='source', target='target', target_labels='labeled', evaluation='evaluation'
)


class ConsoleHook(AdaptationHook):
    """Prints a summary of the data, each note and warning, and progress."""

    priority = 'HIGH'

    def __init__(self) -> None:
        self._bars: list[ProgressBar] = []  # the innermost loop's is last
        self._printed: set[str] = set()

    def before_train(self, runner: 'AdaptationRunner') -> None:
        lines = []
        for role, title in ROLE_TITLES.items():
            if description := runner.results.protocol.get(role):
                location = ', '.join(description.get('files') or [description['path']])
                kind = (
                    f' ({description["format"]})'
                    if 'per_class' in description and 'format' in description
                    else ''
                )
                lines.append(f'{title:<10}  {description["images"]} images in {location}{kind}')
                if counts := [
                    f'{name} {count}' for name, count in description.get('per_class', {}).items()
                ]:
                    lines.append(f'{"":<10}  {format_truncated_list(counts, 12)}')
        device = next(runner.unwrapped_model.parameters()).device
        device_name = (
            torch.cuda.get_device_name(device)
            if device.type == 'cuda'
            else f'CPU, {torch.get_num_threads()} threads'
        )
        loop = runner.train_loop
        stages = [f'{stage.steps} steps on {" and ".join(stage.domains)}' for stage in loop.stages]
        schedule = (
            f'{format_truncated_list(stages, 3)}; {loop.batches.batch_size} images a batch'
            if stages
            else 'no training'
        )
        lines += [
            f'classes     {format_truncated_list(runner.unwrapped_model.classes, 12)}',
            f'device      {device_name}, {runner.unwrapped_model.precision}',
            f'schedule    {schedule}' + (f'; resumed at step {runner.iter}' if runner.iter else ''),
            f'log         {runner.logger.log_file}',
        ]
        self._print_messages(runner, *lines)

    def before_train_epoch(self, runner: 'AdaptationRunner') -> None:
        self._print_messages(runner)
        title = f'Training {runner.epoch + 1}/{runner.max_epochs}'
        self._bars = [ProgressBar(title, runner.stage.steps, runner.train_loop.step)]

    def after_optimizer_step(self, runner: 'AdaptationRunner') -> None:
        self._bars[0].advance()

    def before_val_epoch(self, runner: 'AdaptationRunner') -> None:
        self._bars.append(ProgressBar('Scoring', len(runner.val_dataloader)))

    def after_val_iter(self, runner: 'AdaptationRunner', *args: Any, **kwargs: Any) -> None:
        self._bars[-1].advance()

    def after_run(self, runner: 'AdaptationRunner') -> None:
        self._print_messages(runner)

    def close(self) -> None:
        """Stop the progress bar, which restores the cursor."""
        for bar in self._bars:
            bar.close()

    def _print_messages(self, runner: 'AdaptationRunner', *lines: str) -> None:
        messages = [f'note: {text}' for text in runner.results.notes]
        messages += [f'warning: {text}' for text in runner.results.warnings]
        messages = [message for message in messages if message not in self._printed]
        self._printed.update(messages)
        for line in [*lines, *messages] if is_main_process() else ():
            print(line, flush=True)
