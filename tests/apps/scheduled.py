from queuety_pg import Queuety

app = Queuety()
app.register("noop", lambda payload: None)
app.schedule("cron", ("noop", "cron"), cron="* * * * * *", timezone="Europe/Berlin")
app.schedule("every", ("noop", "every"), every=1)
