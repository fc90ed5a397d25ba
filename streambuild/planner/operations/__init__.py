"""What a plan is made of. Each operation holds all the SQL that it may send, and can show it.

`executor/operations/` has a file of the same name for each file here, which runs its operations.
"""
