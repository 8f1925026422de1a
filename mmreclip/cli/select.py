"""`mmreclip select`."""

import argparse
import shlex
import sys

from mmreclip.apis.selection import select_images


def run_command(args: argparse.Namespace) -> None:
    summary = select_images(
        args.run,
        args.count,
        args.out,
        copy_images=args.copy_images,
        weights=args.weights,
        device=args.device,
        overwrite=args.overwrite,
    )
    image_count = len(summary.images)
    if image_count < args.count:
        print(f'warning: only {image_count} target images are left to label.', file=sys.stderr)
    message = f'Wrote {summary.output_path} with predictions for {image_count} images'
    if summary.image_directory:
        message += f', and copied them to {summary.image_directory}'
    print(message)
    flag = shlex.join(['--target-labels', *summary.previous_label_files, str(summary.output_path)])
    print(f'Next:   correct its labels, then adapt again in another --work-dir with {flag}')
