import os
import subprocess
import sys

SCRIPT = """
import os, mezzo
try:
    mezzo.get_num_threads()
except ValueError as error:
    print(error)
if os.fork() == 0:
    os._exit(0)
print("the child's status is", os.wait()[1])
"""


def test_a_bad_number_of_threads_is_refused_and_the_process_can_still_fork():
    environment = os.environ | {"MEZZO_NUM_THREADS": "all"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert "MEZZO_NUM_THREADS must be a number" in output and "but is 'all'" in output
    assert "the child's status is 0" in output
