"""Task folders under `.tmp/tasks/`, in the format of OpenAgentsControl.

`board` gives a snapshot, `views` turns one into plain data, and `changes` holds every write.
"""
