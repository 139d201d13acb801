CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    cents int NOT NULL,
    state text NOT NULL DEFAULT 'new'
);

CREATE FUNCTION place_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety_dispatch('place_order', to_jsonb(NEW));
    RETURN NULL;
END $$;

CREATE TRIGGER place_order AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION place_order();
