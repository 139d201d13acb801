-- Jobs that started before a parent had done its work, or had been skipped.
SELECT e.child, e.parent FROM chaos.edge e
WHERE (SELECT min(a.started) FROM chaos.attempt a WHERE a.job = e.child)
    < least('infinity', (SELECT min(a.done) FROM chaos.attempt a WHERE a.job = e.parent),
        (SELECT min(r.time) FROM chaos.repair r WHERE r.job = e.parent AND r.action = 'skip'))
