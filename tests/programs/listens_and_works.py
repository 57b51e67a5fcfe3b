"""One thread waits in MPI all the time, while another does the rank's work."""

import pickle
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
listener = threading.Thread(target=lambda: world.recv(source=world.rank, tag=9))
listener.start()
end = time.monotonic() + 1
while time.monotonic() < end:
    pickle.loads(pickle.dumps(list(range(1000))))
world.send("stop", world.rank, tag=9)
listener.join()
