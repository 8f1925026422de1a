"""`mmreclip predict`."""

import argparse
import sys

from mmreclip.apis.inference import predict_files


def run_command(args: argparse.Namespace) -> None:
    summary = predict_files(
        args.run,
        args.images,
        args.out,
        output_format=args.format,
        score_threshold=args.score_threshold,
        frame_step=args.frame_step,
        draw=args.draw,
        weights=args.weights,
        device=args.device,
        batch_size=args.batch_size,
        overwrite=args.overwrite,
    )
    message = f'Wrote {summary.output_path} for {summary.image_count} images'
    if summary.drawing_directory:
        message += f', and drew them in {summary.drawing_directory}'
    print(message)
    for reason, names in summary.skipped.items():
        if names:
            print(f'warning: {len(names)} {reason}:', *names, sep='\n  ', file=sys.stderr)
