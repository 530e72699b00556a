# Answers that take many slices to render.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== an exiting worker renders the whole answer, even after fanout_timeout
--- backend
'/late' => hang,
'*' => reply(200, "\x01" x 1_000_000)
--- config
    location / {
        fanout_map a,b,c,d,late http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_timeout 3s;
    }
--- scenario
my $client = start('/');
backend->wait_for(requests => 5);
my $old = nginx->reload;
my $results = counted_results $client->response->{body};
is_deeply [ map { $results->{$_}{body} eq '1000000 escapes' } qw(a b c d) ], [ (1) x 4 ];
is $results->{late}{error}, 'timeout';
nginx->wait_for_exit($old);



=== detached tasks go on, and the answer shows them as they were at the verdict
--- backend
'/large' => reply(200, "\x01" x 2_000_000)
--- config
    location / {
        fanout_task large http://$TEST_NGINX_BACKEND/large;
        fanout_task next  http://$TEST_NGINX_BACKEND/next after=large;
        fanout_require 1;
        fanout_stragglers detach;
        add_header X-Succeeded $fanout_succeeded;
    }
--- scenario
my $response = fetch('/');
is $response->{headers}{'x-succeeded'}, 1;
ok index($response->{body}, '"' . '\u0001' x 2_000_000 . '"') > 0, 'the body is whole';
like substr($response->{body}, -200), qr/"error":"pending".*"succeeded":1,"failed":0,"unfinished":1/;
nginx->wait_for_log(qr/detached fanout finished: 2 succeeded/);
