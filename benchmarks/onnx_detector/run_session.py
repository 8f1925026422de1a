"""Run an ONNX detector in an environment that has only onnxruntime, NumPy and Pillow.

Arguments: the model, then image files. Prints JSON with each image's outputs and CPU seconds.
"""

import json
import sys
import time

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

if __name__ == '__main__':
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, records = onnxruntime.InferenceSession(sys.argv[1], options), []
    for path in sys.argv[2:]:
        image = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert('RGB'))
        start = time.process_time()
        outputs = session.run(['boxes', 'labels', 'scores'], {'image': image})
        records.append([[output.tolist() for output in outputs], time.process_time() - start])
    json.dump(records, sys.stdout)
