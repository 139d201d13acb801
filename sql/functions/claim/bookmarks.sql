-- Claimed jobs leave dead index entries at the front of their lanes until VACUUM removes them, and
-- an old snapshot can hold VACUUM off for hours. So when a scan from the front turns out slow, the
-- claim notes where it ended in the worker's cursor, and later claims start from that bookmark.
--
-- A bookmark lasts 20 times as long as the scan took. Slow scans thus take at most a twentieth of
-- the worker's time, and a job that is inserted behind the bookmark waits only until it expires.

-- Returns the cursor after a scan that reached `value`. scanned_from is the bookmark that the scan
-- started at, or NULL if it started at the front.
CREATE OR REPLACE FUNCTION queuety.move_bookmark(
    cursor jsonb, key text, value jsonb, scanned_from jsonb, scan_began timestamptz, slow interval = '2 ms'
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    took CONSTANT interval := clock_timestamp() - scan_began;
BEGIN
    RETURN CASE
        WHEN scanned_from IS NOT NULL THEN jsonb_set(cursor, ARRAY['bookmarks', key, 'value'], value)
        WHEN took < slow THEN cursor #- ARRAY['bookmarks', key]
        ELSE jsonb_set(cursor, ARRAY['bookmarks', key], jsonb_build_object(
            'value', value, 'until', clock_timestamp() + least(took * 20, '5 s')))
    END;
END $$;

CREATE OR REPLACE FUNCTION queuety.valid_bookmark(cursor jsonb, key text, at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (cursor -> 'bookmarks' -> key ->> 'until')::timestamptz > at
        THEN cursor -> 'bookmarks' -> key -> 'value' END
$$;
