-- In the style of Plausible and GitLab: dictionaries, refreshable views, and views on views.
CREATE TABLE sites (id UInt64, domain String, active UInt8) ENGINE = ReplacingMergeTree ORDER BY id;

INSERT INTO sites VALUES (1, 'a.example', 1), (2, 'b.example', 0);

CREATE DICTIONARY site_names (id UInt64, domain String DEFAULT '') PRIMARY KEY id
SOURCE(CLICKHOUSE(TABLE 'sites' WHERE 'active' {login})) LIFETIME(MIN 300 MAX 600) LAYOUT(HASHED());

CREATE DICTIONARY site_ids (domain String, id UInt64) PRIMARY KEY domain
SOURCE(CLICKHOUSE(QUERY 'SELECT domain, max(id) AS id FROM {database}.sites GROUP BY domain' {login}))
LIFETIME(0) LAYOUT(COMPLEX_KEY_HASHED());

CREATE DICTIONARY with_default (id UInt64, domain String DEFAULT 'unknown') PRIMARY KEY id
SOURCE(CLICKHOUSE(TABLE 'sites' {login})) LIFETIME(0) LAYOUT(FLAT());

CREATE TABLE pageviews (site_id UInt64, at DateTime DEFAULT now()) ENGINE = MergeTree ORDER BY at;

CREATE TABLE visits (domain String, label String, views UInt64) ENGINE = SummingMergeTree ORDER BY (domain, label);

CREATE MATERIALIZED VIEW visits_mv TO visits AS
SELECT dictGet('site_names', 'domain', site_id) AS domain, dictGet('with_default', 'domain', site_id) AS label,
    count() AS views
FROM pageviews GROUP BY domain, label;

INSERT INTO pageviews (site_id) VALUES (1), (1), (2);

CREATE TABLE totals (views UInt64, twice UInt64 MATERIALIZED views * 2) ENGINE = MergeTree ORDER BY tuple();

CREATE MATERIALIZED VIEW totals_mv REFRESH EVERY 1 YEAR TO totals AS SELECT sum(views) AS views FROM visits;

CREATE TABLE snapshots (taken DateTime, views UInt64) ENGINE = MergeTree ORDER BY taken;

INSERT INTO snapshots VALUES ('2019-01-01 00:00:00', 1);

CREATE MATERIALIZED VIEW snapshots_mv REFRESH EVERY 1 YEAR DEPENDS ON totals_mv APPEND TO snapshots EMPTY AS
SELECT now() AS taken, views FROM totals;

CREATE MATERIALIZED VIEW top_sites REFRESH AFTER 1 YEAR ENGINE = MergeTree ORDER BY domain AS
SELECT domain, sum(views) AS views FROM visits GROUP BY domain;

CREATE MATERIALIZED VIEW nightly REFRESH EVERY 1 DAY OFFSET 2 HOUR ENGINE = Memory AS SELECT count() AS n FROM visits;

CREATE VIEW all_pageviews AS SELECT * FROM pageviews COMMENT 'Every page view';

CREATE VIEW of_site AS SELECT count() AS views FROM all_pageviews WHERE site_id = {site:UInt64};

CREATE VIEW both_counts AS SELECT count() AS views FROM all_pageviews UNION ALL SELECT sum(views) FROM visits_mv;
