import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.command_line import commands_in
from unhang.hooks.actions import actions_in
from unhang.hooks.outside import is_reading_tool


def actions(line, outside=(), inside=()):
    return [action for _, action in actions_in(b"salt", line, commands_in(line), "/nowhere/app", outside, inside)]


def repeats(line, earlier):
    assert actions(line) and actions(earlier)
    return any(action.repeats(other) for action in actions(line) for other in actions(earlier))


OUTSIDE = """
curl -X POST http://api.test/pay
curl -sSXDELETE http://api.test/users/1
curl --request=PUT http://api.test/a
curl -fsSd a=1 http://api.test
curl --json '{}' http://api.test
wget --post-data a=1 http://api.test
http api.test/pay amount=5
npm test && git -C app push
docker push app:1
gh pr create --fill
gh workflow run ci.yml
gh api repos/a/b/issues -f title=x
kubectl -n prod apply -f app.yaml
kubectl rollout restart deploy/app
helm upgrade app .
terraform apply -auto-approve
aws sqs send-message --queue-url q
gcloud run deploy app
npm publish
npm run deploy:prod
make deploy
./scripts/deploy.sh prod
bash deploy_app.sh
uv run twine upload dist/*
python -m twine upload dist/*
psql -c 'insert into t values (1)'
psql -c 'select charge(5)'
psql app < fix.sql
echo 'drop table t' | mysql app
docker compose exec db psql -c 'delete from t'
redis-cli -h cache incr hits
ssh -p 22 web 'systemctl restart app'
rsync -a dist/ web:/srv
mail -s hi a@b.test
curl -Nd a=1 http://api.test
npx wrangler@latest deploy
docker buildx build --push -t app .
git lfs push origin main
kubectl -n logs apply -f app.yaml
helm upgrade app chart --version 1.2
gh pr create --title '--dry-run is broken'
psql --file=fix.sql -c 'select 1'
ssh web 'echo a >> hosts'
ssh web 'rm -r logs'
make test deploy
mvn clean install deploy
npm run deploy:latest
source deploy.sh
dotnet nuget push app.nupkg
psql -c 'with a as (delete from t returning id) select * from a'
bash deploy.sh -n 3
npx prisma migrate deploy
python manage.py migrate
./manage.py migrate shop 0004
bundle exec rails db:migrate
php artisan migrate --force
npm run migrate
lerna publish
flock /tmp/lock git push
flock -w 5 /tmp/lock ./deploy.sh
flock /tmp/lock -c 'git push'
flock /tmp/lock prisma migrate deploy
dotenv -e .env -- prisma migrate deploy
dotenv run psql -c 'delete from t'
direnv exec . make deploy
aws-vault exec prod -- terraform apply
gh repo create app
heroku config:set A=1
supabase config push
"""
INSIDE = """
pytest -x tests/test_deploy.py
python -m pytest tests/deploy
cargo build --release
make build-deploy-image
npm run deploy:check
npm install deploy-tools
docker build -t push .
docker run --rm app pytest
docker exec deploy cat deploy.sh
grep -rn 'curl -X POST' .
grep -r git push
echo "git push"
cat deploy.sh
curl -s http://api.test/status
curl -X GET http://api.test -H 'X-Note: -d'
curl -G -d q=1 http://api.test
wget http://api.test/file
http api.test q==1
git commit -m push
git stash push
git fetch
git push --dry-run
gh pr view 5
gh run watch 7
gh api graphql -f query='{ viewer { login } }'
kubectl get deploy
kubectl rollout status deploy/app
terraform plan
aws s3 ls
psql -c 'select count(*) from t'
redis-cli -h cache get hits
ssh web 'tail -n 5 log | grep error'
rsync -a web:/srv .
rsync -avn dist/ web:/srv
git push -n
dotnet publish -c Release
psql -c 'with a as (select 1) select * from a'
make -n deploy
bash -n deploy.sh
psql --version
ansible-playbook --check site.yml
uv run mypy deploy.py
cargo build -p deploy
helm lint deploy
kubectl -n post-office get pods
kubectl rollout history deploy app
ssh web 'docker ps 2>&1 >/dev/null'
helm repo update
helm dependency update
helm plugin install diff
gcloud config set project app
aws configure set region eu-west-1
prisma migrate status
python manage.py migrate --plan
python manage.py makemigrations
rails db:migrate:status
pytest -k migrate
pytest -k deploy
mkdir migrate
eslint deploy
eslint ./deploy
go test ./deploy.go
rm -r -- deploy
chmod +x ./deploy.sh
man git push
apt install mysql -y
gcc -c deploy.c
flock /tmp/deploy.lock make test
dotenv -- pytest
"""


@pytest.mark.parametrize("line", OUTSIDE.strip().splitlines())
def test_a_command_that_reaches_outside(line):
    assert len(actions(line)) == 1


@pytest.mark.parametrize("line", INSIDE.strip().splitlines())
def test_a_command_that_may_simply_be_run_again(line):
    assert actions(line) == []


def test_a_person_can_extend_the_list_and_shorten_it():
    assert actions("timeout 9 ./bin/ship --now | tail", outside=["ship *"])
    assert actions("./bin/ship", outside=["./bin/ship *"])
    assert not actions("./bin/shipping", outside=["ship *"])
    assert not actions("curl -d q http://search.test/q", inside=["curl *search.test*"])


POST = """curl -X POST http://api.test/mail -d '{"to": "ann", "text": "Your order has been shipped today"}'"""


@pytest.mark.parametrize(
    ("earlier", "line"),
    [
        ("git push origin main", "timeout 60 git push origin main 2>&1 | tail -5"),
        ("git add . && git commit -m x && git push", "GIT_TRACE=1 git push -v -u origin HEAD:main > log"),
        ("cd lib && git push", "git -C lib push"),
        ("git push", "flock /tmp/lock git push"),
        ("prisma migrate deploy", "dotenv -- prisma migrate deploy"),
        ("git push origin main", "git push origin +main"),
        ("./deploy.sh prod", "bash -x deploy.sh prod </dev/null"),
        ("./deploy.sh", "yes | ./deploy.sh"),
        ("terraform apply", "terraform apply -auto-approve -no-color -lock-timeout=5m"),
        ("ssh web 'systemctl restart app'", "ssh -o ConnectTimeout=60 web 'systemctl restart app'"),
        (POST, f"{POST} -4 --http1.1"),
        ("git push && ./deploy.sh", "./deploy.sh"),
        (POST, POST.replace("curl -X POST", "curl -sSm 120 --retry 3 -H 'Content-Type: application/json'")),
        (POST, f"cd /tmp; {POST} --max-time=9 -o out -w '%{{http_code}}'"),
        (POST, """curl --json '{"text":"Your order has been shipped today","to":"ann"}' http://api.test/mail"""),
        (POST, POST.replace("has been shipped", "was shipped")),
        ("kubectl apply -f a.yaml", "kubectl apply -f a.yaml --request-timeout=5m"),
        ("psql -c 'update t set n = n + 1'", 'PGCONNECT_TIMEOUT=5 psql -c "update t  set n = n + 1;"'),
    ],
)
def test_the_same_thing_spelt_another_way_is_a_repeat(earlier, line):
    assert repeats(line, earlier)


@pytest.mark.parametrize(
    ("earlier", "line"),
    [
        ("git push origin main", "git push origin fix"),
        ("git push", "cd lib && git push"),
        ("git push", "git push --tags"),
        ("bash deploy.sh staging", "bash deploy.sh prod"),
        ("ssh -o Port=1 web reboot", "ssh -o Port=2 web reboot"),
        (POST, POST.replace("ann", "bob")),
        (POST, POST.replace("/mail", "/sms")),
        (POST, POST.replace("POST", "DELETE")),
        ("curl -d n=5 http://api.test", "curl -d n=6 http://api.test"),
        ("ID=1; curl -X DELETE http://api.test/$ID", "ID=2; curl -X DELETE http://api.test/$ID"),
        ("ENV=staging ./deploy.sh", "ENV=prod ./deploy.sh"),
        ("psql <<EOF\ndelete from old_orders\nEOF", "psql <<EOF\ndelete from old_users\nEOF"),
        ("echo 'drop table a' | psql", "echo 'drop table b' | psql"),
    ],
)
def test_another_target_or_content_is_no_repeat(earlier, line):
    assert not repeats(line, earlier)


def test_an_mcp_tool_is_taken_for_a_write_unless_its_name_says_that_it_reads():
    assert all(map(is_reading_tool, ["get_issue", "searchDocs", "list-pr-comments", "get_workflow_run"]))
    assert all(map(is_reading_tool, ["get_merge_request", "list_import_jobs"]))
    assert not any(
        map(is_reading_tool, ["create_page", "append", "get_or_create_user", "charge", "post_status", "mark_read"])
    )


WORDS = "curl git push gh api psql ssh http rsync redis-cli cd uv docker run"
WORDS += " -X -C -c -H -d -m -- ./a --timeout | ; '' { $A"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8))
def test_any_line_is_a_repeat_of_itself(words):
    assert all(action.repeats(action) for action in actions(" ".join(words)))
