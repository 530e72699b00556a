# fanout_format html: a waterfall on one page.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== the page names each task and its outcome, and needs nothing else
--- backend
'/flaky' => in_turn(reply(503), reply(201)),
'/bad'   => reply(418)
--- config
    location / {
        fanout_task zebra http://$TEST_NGINX_BACKEND/flaky retries=1;
        fanout_task yak   http://$TEST_NGINX_BACKEND/bad;
        fanout_task xerus http://$TEST_NGINX_REFUSED/;
        fanout_format html;
    }
--- request
GET /
--- error_code: 502
--- response_headers
Content-Type: text/html; charset=utf-8
Cache-Control: no-store
--- response_body_like: (?si)\A<!doctype html>.*zebra.*\b201\b.*yak.*\b418\b.*xerus.*\bconnect\b.*</html>
--- response_body_unlike: (?i)<(?:script|img|iframe)|\b(?:src|href)=["']?(?!#|data:|["'])|url\(|@import



=== text from clients and servers stays text
--- backend
'*' => reply(500, '<b id=body>', 'X-Note: <b id=header>')
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_report_headers X-Note;
        fanout_format html;
    }
--- scenario
my $page = fetch('/<b%20id=uri>?do=%3Cb+id=item%3E,%22+onclick=%22x,%27+onclick=%27x,a%26lt;b,%C3%A9t%C3%A9')->{body};
unlike $page, qr/<b(?: |%20)id=/, 'no element';
unlike $page, qr/["'] onclick=["']/, 'no attribute';
like $page, qr/&(?:lt|#60);b id=item&(?:gt|#62);/;
like $page, qr/a&(?:amp|#38);lt;b/;
like $page, qr/\xc3\xa9t\xc3\xa9/;



=== no tasks, and 1,000 tasks
--- backend
'*' => reply(200)
--- config
    large_client_header_buffers 2 16k;
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/; fanout_format html; }
--- scenario
my $empty = fetch('/');
matches $empty, { status => 200, body => qr{</html>} };
unlike $empty->{body}, qr/NaN|\binf\b/;

my %named = map { $_ => 1 } fetch('/?do=' . join ',', map {"task$_"} 1 .. 1000)->{body} =~ /\btask(\d+)\b/g;
is scalar keys %named, 1000;



=== each attempt has its server and its phases, and after= is drawn
--- http_config
    upstream pool { server $TEST_NGINX_REFUSED; server $TEST_NGINX_BACKEND backup; }
--- config
    location / {
        fanout_task first  http://pool/;
        fanout_task second http://$TEST_NGINX_BACKEND/ after=first;
        fanout_format html;
    }
--- scenario
my ($first, $second) = fetch('/')->{body} =~ m{<tr class="succeeded.*?</tr>}gs;
like $first, qr{<p>$TEST_NGINX_REFUSED</p><p>$TEST_NGINX_BACKEND</p>.*>connect</b>.*>200</b>}s;
is join(' ', grep { !/queue|paused/ } $first =~ /<[iu] class="(\w+)"/g), 'from connect connect first_byte body';
like $second, qr{<em>after first</em>};
is join(' ', $second =~ /<[iu] class="(\w+)"/g), 'up after queue first_byte body';



=== of many attempts, the last twenty are drawn
--- config
    location / { fanout_task a http://$TEST_NGINX_REFUSED/; fanout_retries 99 backoff=1ms max=1ms; fanout_format html; }
--- scenario
my ($row) = fetch('/')->{body} =~ m{<tr class="failed.*?</tr>}gs;
is join(' ', $row =~ m{>(\w+)</b>}g), join ' ', 'earlier', ('connect') x 20;
