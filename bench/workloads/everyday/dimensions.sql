-- Joins with heap tables.
SELECT plan, count(*) FROM events JOIN accounts a ON a.id = account_id GROUP BY 1 ORDER BY 1;
SELECT a.name, sum(amount) FROM events JOIN accounts a ON a.id = account_id WHERE amount IS NOT NULL GROUP BY a.name ORDER BY 2 DESC, 1 LIMIT 10;
SELECT a.id, a.name, count(*) FROM events JOIN accounts a ON a.id = account_id GROUP BY a.id ORDER BY 3 DESC, 1 LIMIT 10;
SELECT c.name, sum(amount * (1 + vat)) FROM events JOIN countries c ON code = country GROUP BY 1 ORDER BY 1;
SELECT region, c.name, count(DISTINCT user_id) FROM events JOIN accounts a ON a.id = account_id JOIN countries c ON code = country GROUP BY 1, 2 ORDER BY 1, 2;
SELECT count(*) FROM events JOIN accounts a ON a.id = account_id WHERE settings @> '{"sso": true}';
SELECT (settings ->> 'seats')::int / 10, sum(total) FROM orders JOIN accounts a ON a.id = account_id GROUP BY 1;
SELECT date_trunc('quarter', signed_up), avg(at::date - signed_up) FROM events JOIN accounts a ON a.id = account_id GROUP BY 1;
SELECT a.name FROM accounts a WHERE NOT EXISTS (SELECT FROM events WHERE account_id = a.id AND kind = 'purchase') ORDER BY 1;
SELECT c.name, (SELECT count(*) FROM events WHERE country = c.code AND kind = 'error') FROM countries c;
SELECT a.name, coalesce(spent, 0) FROM accounts a LEFT JOIN (SELECT account_id, sum(total) AS spent FROM orders GROUP BY 1) o ON account_id = a.id ORDER BY 2 DESC, 1 LIMIT 25;
SELECT plan, props ->> 'source', count(*) FROM events JOIN accounts a ON a.id = account_id WHERE a.name ILIKE 'émile%' GROUP BY 1, 2;
SELECT plan, count(*) FROM orders JOIN accounts a ON a.id = ANY (product_ids) GROUP BY 1;
SELECT region, count(*) FROM orders LEFT JOIN accounts a ON a.id IN (account_id, product_ids[1]) GROUP BY 1;
SELECT (SELECT plan FROM accounts a WHERE a.id <= o.id / 100 ORDER BY a.id DESC LIMIT 1), sum(total) FROM orders o GROUP BY 1;
