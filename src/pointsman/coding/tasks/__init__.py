"""Task folders under `.tmp/tasks/`, in the format of OpenAgentsControl.

`read_board` gives a snapshot, `views` turns one into plain data, and `changes` holds every write.
"""

from pointsman.coding.tasks.model import Board, Feature, Subtask
from pointsman.coding.tasks.reading import read_board

__all__ = ["Board", "Feature", "Subtask", "read_board"]
