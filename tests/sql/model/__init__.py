"""What the SQL functions should do, written as simply as it can be, for test_state_machine.py."""
