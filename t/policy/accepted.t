# A 202 promises that the tasks will be sent, so a request of which one cannot be made is refused.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Spool;

run_blocks;

__DATA__

=== an invalid or missing value of the client's is a 400, and nothing is stored or sent
--- spool
--- config eval
CORE::join '', 'fanout_require 0; location = /metrics { fanout_metrics; }', map { <<"END" } qw(detach persist);
    location /$_/ {
        fanout_stragglers $_;
        location ~ /task\$ { fanout_task good http://\$TEST_NGINX_BACKEND/; fanout_task user http://\$TEST_NGINX_BACKEND/\$arg_id; }
        location ~ /each\$ { fanout_each http://\$TEST_NGINX_BACKEND/\$arg_id; }
        location ~ /host\$ { fanout_each http://\$arg_id/; }
        location ~ /list\$ { fanout_map good,\$arg_id http://\$TEST_NGINX_BACKEND/\$fanout_item; }
        location ~ /body\$ { fanout_set \$id \$request_body /id; fanout_task user http://\$TEST_NGINX_BACKEND/\$id; }
        location ~ /ids\$  { fanout_set \$ids \$request_body /ids; fanout_map \$ids http://\$TEST_NGINX_BACKEND/; }
        location ~ /field\$ {
            fanout_set \$lines \$request_body /lines;
            fanout_set \$sku \$fanout_item /sku;
            fanout_map \$lines http://\$TEST_NGINX_BACKEND/\$sku;
        }
    }
END
--- scenario
for my $mode (qw(detach persist)) {
    for (qw(task?id=.. each?id=.. host?id=a! list?id=.. body ids field)) {
        matches fetch("POST /$mode/$_", body => '{"lines": [{"sku": "a"}, {}]}'),
            { status => 400, headers => { 'fanout-job' => undef }, body => qr/"code":"invalid".*cannot be made/ }, "$mode $_";
    }
    like fetch("POST /$mode/body", body => '{}')->{body}, qr/task \\"user\\" cannot be made: no value for \$id/;
}
is backend->stats->{connections}, 0;
is pending_tasks, 0;

is fetch("POST /$_/field", body => '{"lines": [{"sku": "a"}]}')->{status}, 202 for qw(detach persist);
backend->wait_for(requests => 2);



=== in a chain, what the client has given is checked first, and a bad item of a server's list fails alone
--- backend
'/list' => reply_json([ 'a', '..' ])
--- config
    location / {
        fanout_set  $user $request_body /user;
        fanout_task list http://$TEST_NGINX_BACKEND/list if=$arg_go;
        fanout_set  $ids list "";
        fanout_map  $ids http://$TEST_NGINX_BACKEND/$fanout_item?user=$user name=items after=list;
        fanout_task note http://$TEST_NGINX_BACKEND/$user optional;
        fanout_require 0;
        fanout_stragglers detach;
    }
--- scenario
is fetch('POST /?go=1', body => '{}')->{status}, 400;
matches fetch_json('POST /', body => '{}'), { results => exactly { note => {} } }, 'an optional task, or one that is left out, refuses nothing';
is backend->stats->{connections}, 0;

is fetch('POST /?go=1', body => '{"user": "ada"}')->{status}, 202;
nginx->wait_for_log(qr/detached fanout finished: 3 succeeded, 1 failed/);
is backend->requests('/a')->@*, 1;
