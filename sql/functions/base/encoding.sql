-- A SQL_ASCII database stores any bytes as text. PostgreSQL fails a whole reply to a UTF-8 client if
-- one of them is not UTF-8, so such text has to be kept out of replies.

CREATE OR REPLACE FUNCTION queuety.stores_any_bytes() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT getdatabaseencoding() = 'SQL_ASCII'
$$;

CREATE OR REPLACE FUNCTION queuety.is_utf8(value text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM convert_from(convert_to(value, 'SQL_ASCII'), 'UTF8');
    RETURN true;
EXCEPTION WHEN character_not_in_repertoire THEN
    RETURN false;
END $$;

-- For showing a job to people. If it is not UTF-8, each byte outside ASCII becomes a question mark.
CREATE OR REPLACE FUNCTION queuety.readable(value json) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN queuety.stores_any_bytes() AND NOT queuety.is_utf8(value::text)
        THEN regexp_replace(value::text, '[^\x01-\x7f]', '?', 'g')::json ELSE value END
$$;
