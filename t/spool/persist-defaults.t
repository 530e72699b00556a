# "fanout_stragglers persist" alone keeps its promise.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Spool;

run_blocks;

__DATA__

=== a hundred jobs outlast an outage of five seconds
--- spool
--- backend
'*' => sub ($) { state $until = Time::HiRes::time() + 5; Time::HiRes::time() < $until ? reset_connection : reply(200) }
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my @ids = map { post_job "POST /$_", body => 'event' } 1 .. 100;
is scalar(grep { finished_job($_)->{succeeded} } @ids), 100;



=== what is retried, whatever the method
--- spool
--- backend
(map { ("/$_" => in_turn(reply($_), reply(200))) } 400, 404, 408, 409, 410, 422, 425, 429, 500, 501, 503, 522, 599),
'/own/409' => in_turn(reply(409), reply(200)), '/cut' => in_turn(hangup, reply(200)), '/hang' => in_turn(hang, reply(200))
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND forward timeout=1s; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $result = sub (@request) { finished_job(post_job @request, body => 'event')->{results}{t} };
matches $result->("POST /$_"), { ok => true, attempts => 2 }, "after $_" for 408, 409, 425, 429, 500, 501, 503, 522, 599, 'cut', 'hang';
matches $result->("POST /$_"), { status => $_, attempts => undef }, "not after $_" for 400, 404, 410, 422;
matches $result->('POST /own/409', headers => ['Idempotency-Key: mine']), { status => 409, attempts => undef },
    'a 409 is final if the key is not the module\'s';



=== the deadline is a day away, unless fanout_timeout says otherwise
--- spool
--- needs: Test::Fanout::Tools::installed('sqlite3')
--- config
    fanout_require 0;
    fanout_stragglers persist;
    location /day  { fanout_task t http://$TEST_NGINX_REFUSED/; }
    location /hour { fanout_task t http://$TEST_NGINX_REFUSED/; fanout_timeout 1h; }
--- scenario
post_job $_ for '/day', '/hour';
is sql('SELECT (deadline - created) / 3600000 FROM jobs ORDER BY id'), "24\n1\n";



=== fanout_retries changes only what it names
--- spool
--- backend
'/flaky' => in_turn((reply(500)) x 12, reply(200)), '/gone' => in_turn(reply(404), reply(500)), '*' => reply(500)
--- config
    fanout_require 0;
    fanout_stragglers persist;
    location /none  { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_retries 0; }
    location /two   { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_retries 2; }
    location /own   { fanout_task t http://$TEST_NGINX_BACKEND forward retries=1; }
    location /flaky { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_retries max=1ms; }
    location /gone  { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_retries on=404; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my %attempts = (none => undef, two => 3, own => 2, flaky => 13, gone => 2);
is finished_job(post_job "POST /$_", body => 'event')->{results}{t}{attempts}, $attempts{$_}, $_ for sort keys %attempts;



=== a client with no quorum gets a 504 at fanout_answer_timeout, and its job goes on
--- spool
--- backend
'/late' => sub ($) { -e "$ENV{TEST_NGINX_SPOOL}/../back" ? reply(200) : reply(503) }
--- config
    location / {
        fanout_map a,late http://$TEST_NGINX_BACKEND/$fanout_item method=PUT;
        fanout_stragglers persist;
        fanout_answer_timeout 300ms;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- request
PUT /
--- error_code: 504
--- response_headers_like
Fanout-Job: [0-9a-f]{48}
--- json
results => { late => { error => 'pending' } }
--- scenario
write_file "$TEST_NGINX_SPOOL/../back", '';
matches finished_job(decode_json(answer)->{job}), { succeeded => 2 };
