-- Functions that an earlier release installed and that no supported release calls. They are listed
-- by name, so that nothing of the user's is dropped with them.
--
-- A call that is under way when an upgrade commits goes on in its old function, and looks up what
-- that calls by name. Such functions must therefore stay. Those that only a claim calls are the
-- exception, because upgrade_locks.sql holds claims back.

DROP FUNCTION IF EXISTS
    queuety.after_lock, queuety.bookmarked, queuety.is_heavy, queuety.parents_of_new_edges,
    queuety.budget_reserved, queuety.update_reservations, queuety.next_lane,
    queuety.fits_budget, queuety.pick_limited, queuety.locked_up_to,
    queuety.settle_left_edges, queuety.hand_over_lines;

-- These have more parameters now.
DROP FUNCTION IF EXISTS
    queuety.next_in_lanes(text, int, bigint[], queuety.lane_entry, timestamptz, int),
    queuety.read_ahead(text, int, bigint[], queuety.lane_entry, timestamptz, int),
    queuety.note_handler_lanes(text, int, bigint[], timestamptz),
    queuety.put_back_jobs(tid[], timestamptz[], boolean[], int[], text[], boolean[]);
