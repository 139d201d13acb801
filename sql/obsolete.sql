-- Functions that an earlier release installed and that no supported release calls. They are listed
-- by name, so that nothing of the user's is dropped with them.
--
-- A call that is under way when an upgrade commits goes on in its old function, and looks up what
-- that calls by name. Such functions must therefore stay. The inner functions of a claim are the
-- exception, because install.sql keeps claims out.

DROP FUNCTION IF EXISTS queuety.after_lock, queuety.bookmarked, queuety.is_heavy;

-- These are created again, with other names for their parameters. CREATE OR REPLACE cannot do that.
DROP FUNCTION IF EXISTS
    queuety.admit, queuety.budget_used, queuety.find_refusal, queuety.fits_budget, queuety.pick_limited;
