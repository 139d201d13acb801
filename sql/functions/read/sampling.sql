-- Estimating from a sample of a table's pages, where counting would take too long.
--
-- A figure has one of three accuracies. It is 'exact' if all its rows were read, and an 'estimate' if the
-- sample met them on enough pages. Otherwise it is 'at least' the rows that were seen, since scaling up a
-- few chance hits could make three jobs look like a hundred.

CREATE OR REPLACE FUNCTION queuety.page_count(relation regclass) RETURNS bigint
LANGUAGE sql AS $$
    SELECT pg_relation_size(relation) / current_setting('block_size')::int
$$;

-- At most `most` pages from `start` until before `stop`, as ranges of row ids. Each is drawn from its own stretch
-- of `weight` pages. TABLESAMPLE is far noisier here, because a page's rows were written at about the same time.
CREATE OR REPLACE FUNCTION queuety.pages_between(start bigint, stop bigint, most int)
RETURNS TABLE (low tid, high tid, weight bigint)
LANGUAGE sql STABLE AS $$
    SELECT format('(%s,0)', page)::tid, format('(%s,0)', page + 1)::tid, stride
    FROM (SELECT (stop - start) / most + 1) AS spacing (stride), generate_series(start, stop - 1, stride) first,
        LATERAL (SELECT first + abs(hashint8(first)::bigint) % stride) AS drawn (page)
    WHERE page < stop
$$;

CREATE OR REPLACE FUNCTION queuety.spaced_pages(relation regclass, most int)
RETURNS TABLE (low tid, high tid, weight bigint)
LANGUAGE sql AS $$
    SELECT p.* FROM queuety.page_count(relation) pages, queuety.pages_between(0, pages, most) p
$$;

-- Whether spaced_pages gives all of the table's pages.
CREATE OR REPLACE FUNCTION queuety.fits_in_sample(relation regclass, most int) RETURNS boolean
LANGUAGE sql AS $$
    SELECT queuety.page_count(relation) < most
$$;

-- A sample that is densest from the first to the last of these rows. An hour's rows mostly lie together, and
-- an even sample of a week's would meet few of them.
CREATE OR REPLACE FUNCTION queuety.pages_around(relation regclass, row_ids tid[], most int)
RETURNS TABLE (low tid, high tid, weight bigint)
LANGUAGE sql AS $$
    SELECT p.* FROM (
        SELECT min((id::text::point)[0])::bigint, max((id::text::point)[0])::bigint + 1 FROM unnest(row_ids) id
    ) dense (start, stop), queuety.page_count(relation) pages,
        LATERAL (VALUES (0, dense.start, most / 8), (dense.start, dense.stop, most), (dense.stop, pages, most / 8))
            part (start, stop, most),
        queuety.pages_between(part.start, part.stop, part.most) p
$$;

-- Whether an estimate rests on the equal of ten pages or more. `estimate` is the sum of what each page
-- adds to it, and `squares` the sum of the squares of that.
CREATE OR REPLACE FUNCTION queuety.is_well_sampled(estimate float8, squares float8) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(estimate > 0 AND estimate * estimate >= 10 * squares, false)
$$;

-- The percentage of the table's pages that can be read in a few milliseconds.
CREATE OR REPLACE FUNCTION queuety.sample_percent(relation regclass) RETURNS float8
LANGUAGE sql AS $$
    SELECT least(100, 100 * 12e6 / greatest(pg_relation_size(relation), 1))::float8
$$;
