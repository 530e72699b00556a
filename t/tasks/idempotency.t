# A client's Idempotency-Key, where several tasks take it to one host.

use lib 't/lib';
use Test::Fanout;

use List::Util 'uniq';

sub keys_sent {
    my ($path, $key) = @_;
    my $before = backend->requests->@*;
    fetch "POST $path", headers => ["Idempotency-Key: $key"], body => '[{}, {}]';
    return map { $_->{headers}{'idempotency-key'} } splice backend->requests->@*, $before;
}

run_blocks;

__DATA__

=== tasks to one host get keys of their own, which the same request gets again
--- spool
--- config eval
CORE::join '', map { <<"END" } qw(wait persist);
    location /$_ {
        fanout_task a http://\$TEST_NGINX_BACKEND/ forward;
        fanout_task b http://\$TEST_NGINX_BACKEND/ "header=Idempotency-Key: \$http_idempotency_key";
        fanout_set  \$lines \$request_body "";
        fanout_map  \$lines http://\$TEST_NGINX_BACKEND/ forward name=lines;
        fanout_concurrency 1;
        fanout_stragglers $_;
    }
END
--- scenario
my @first = ::keys_sent('/wait', 'one');
is scalar(uniq @first), 4, 'also for items that are equal';
like $_, qr/^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/ for @first;
is_deeply [ ::keys_sent($_, 'one') ], \@first, $_ for '/wait', '/persist';
is scalar(uniq @first, ::keys_sent('/wait', 'two')), 8;
like $_, qr/^"[\w-]{36}"$/, 'a quoted key stays quoted' for ::keys_sent('/wait', '"one"');

is $first[0], '8c9e746d-4e3c-48f6-8058-d66189acc5e3', 'no release may derive another';



=== the key passes as it is to different hosts, to the servers of one, in a race, and where the operator has written it
--- fleet: 2
--- config
    location /hosts { fanout_task a http://$TEST_NGINX_FLEET_1 forward; fanout_task b http://$TEST_NGINX_FLEET_2 forward; }
    location /each  { fanout_each http://fleet; }
    location /own   { fanout_map a,b http://fleet forward "header=Idempotency-Key: mine"; }
    location /race  {
        fanout_task a http://fleet/ forward;
        fanout_task b http://fleet/ forward;
        fanout_success 201;
        fanout_require 1;
        fanout_stragglers cancel;
    }
--- scenario
is_deeply [ ::keys_sent($_, 'mine') ], [ 'mine', 'mine' ], $_ for qw(/hosts /each /own /race);
