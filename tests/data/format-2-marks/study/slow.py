import time

import numpy as np


def stuck(data, rng, replication):
    time.sleep(60 * (replication == 1))
    return np.eye(2)


def late(separation, truth, replication):
    time.sleep(60 * (replication == 2))
    return 1.0
