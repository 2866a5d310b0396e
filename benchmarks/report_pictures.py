"""CPU time and size of a case's pictures in the prediction report, beside the time of reading and predicting it.

python benchmarks/report_pictures.py MODEL SCAN...
"""

import sys
import time

import numpy as np

import anatomark
from anatomark.report import describe


def measure(model: anatomark.Model, scan: str) -> tuple[float, float, int]:
    start = time.process_time()
    prediction = model.predict(scan)
    predicted = time.process_time()
    pictures = describe(prediction, prediction.case).pictures
    return predicted - start, time.process_time() - predicted, len(pictures)


def main(path: str, *scans: str) -> None:
    model = anatomark.load(path)
    measure(model, scans[0])  # loads the kernels
    predicting, picturing, size = np.mean([measure(model, scan) for scan in scans], axis=0)
    print(
        f"predicting {predicting:.2f} s; pictures {picturing:.3f} s ({picturing / predicting:.0%}), {size / 1e6:.2f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
