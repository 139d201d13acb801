CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    items text[] NOT NULL,
    cents int NOT NULL,
    state text NOT NULL DEFAULT 'new',
    job_id bigint  -- where to send the approval
);

CREATE TABLE ledger (order_id bigint NOT NULL, payment text NOT NULL, cents int NOT NULL);
CREATE TABLE parcels (order_id bigint NOT NULL, label text NOT NULL);

-- The job commits with its order. A tenant's orders run one at a time, but none holds that place while it waits.
CREATE FUNCTION fulfil_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orders SET job_id = queuety_dispatch('orders.fulfil', jsonb_build_object('order', NEW),
        options => jsonb_build_object('concurrency_group', 'tenant:' || NEW.tenant, 'concurrency_limit', 1))
    WHERE id = NEW.id;
    RETURN NULL;
END $$;

CREATE TRIGGER fulfil_order AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION fulfil_order();
