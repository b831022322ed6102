"""A host for Ray, run as a program: it prints an address when it is ready, and ends when its input does.

In namespaces of its own it has only loopback, and its nodes cannot see the folder that it is given.
"""

import fcntl
import socket
import struct
import subprocess
import sys

_SET_FLAGS, _UP = 0x8914, 0x1

if __name__ == "__main__":
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", sys.argv[1]], check=True)

    from simtake.parallel.pools import kept_local

    with kept_local() as arguments:
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=200 * 2**20, **arguments)
    try:
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
