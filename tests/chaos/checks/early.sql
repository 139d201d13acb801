-- Jobs that started before a parent had done its work.
SELECT e.child, e.parent FROM chaos.edge e
WHERE (SELECT min(a.started) FROM chaos.attempt a WHERE a.job = e.child)
    < (SELECT coalesce(min(a.done), 'infinity') FROM chaos.attempt a WHERE a.job = e.parent)
