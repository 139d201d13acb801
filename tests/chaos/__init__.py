"""`make chaos`: every feature at once, through workers and a database that keep failing.

Each of these is one small unit, which is registered where it is defined:

    a feature    features/     its handlers, and a function that dispatches its jobs
    a user       users.py      a call that is left in an open transaction
    a plan       workflows.py  what a job with steps does; errands.py is what is done to it
    a repair     repairing.py  what an operator does to a broken job
    a fault      faults.py     something that happens to the workers or the database
    a check      checks/       a query over the records that finds violations
    a sabotage   sabotage.py   SQL that breaks the queue, to show that a check can fail
"""
